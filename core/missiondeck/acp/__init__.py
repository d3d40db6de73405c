"""Agent Collaboration Protocol (ACP) folders, v1 and v2. Entry point: `folder.read_folder`."""
