"""HAR 1.2: the schema that the importer reads, and the export."""
