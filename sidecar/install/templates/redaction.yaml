# Redaction rules of your own. The built-in ones apply as well: see docs/redaction.md of audit-sidecar.
# A running sidecar picks up changes.
rules: []
