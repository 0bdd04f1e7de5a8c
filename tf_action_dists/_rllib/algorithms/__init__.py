"""An adapter for each algorithm: its checks, defaults, model changes and loss corrections."""
