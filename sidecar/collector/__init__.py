"""The collector, which keeps and forwards the events of many sidecars."""
