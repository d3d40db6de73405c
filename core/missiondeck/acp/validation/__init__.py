"""Parsers and validation rules for each file of an ACP folder."""
