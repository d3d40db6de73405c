"""Reviewing a Mission: the go/no-go poll, signing, and offline verification."""
