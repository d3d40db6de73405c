"""Receipt envelopes: parsing, trust resolution, emitting and failure triage.

`index.ReceiptIndex` is the entry point. pydantic is not imported until a receipt is found.
"""
