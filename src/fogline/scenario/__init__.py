"""What users write: the schema, its loader, and the fleets and workloads that it describes."""
