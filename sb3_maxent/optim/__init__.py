"""The SOAP optimizer, trust-region gradients and graph capture."""
