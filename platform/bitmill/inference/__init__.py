"""Networks in the forms that are shipped: the export formats, the XNOR engine, and timing."""
