"""The page that `view` serves: the answers of `show` and `state` behind a template."""
