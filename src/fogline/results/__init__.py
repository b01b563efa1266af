"""One record of results, from which the table, the JSON and the report are all made."""
