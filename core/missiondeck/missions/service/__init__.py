"""The Group Authority and the services around it: signing, registration and tokens."""
