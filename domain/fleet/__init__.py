"""Fleet rules: multiple hosts managed by one control."""
