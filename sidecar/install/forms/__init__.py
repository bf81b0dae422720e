"""The forms in which `overlay` writes a plan: a component, patched manifests, or an admission policy."""
