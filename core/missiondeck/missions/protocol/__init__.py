"""The signed documents of MissionWeaveProtocol 0.1, as strict models of its schemas."""
