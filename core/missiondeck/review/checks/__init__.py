"""The checks of the go/no-go poll."""
