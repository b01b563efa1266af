"""The default placement policy: a learned score over online estimates."""
