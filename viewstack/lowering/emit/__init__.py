"""From scheduled stages to the loop IR."""
