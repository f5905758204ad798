"""Networks in the forms that are shipped: the export formats, the XNOR engine, and timing."""

import os

# onnxruntime reports on its use unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
