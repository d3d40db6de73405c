"""The operations of `Agent`, with one class for each MCP tool.

Class and method docstrings are the tool descriptions that models read. Method, parameter and
result field names are released; tests/core/agents/wire_names.toml lists them.
"""
