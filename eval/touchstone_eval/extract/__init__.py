"""What a careful reader would take as a reply's answer. Nothing here sees a gold answer."""
