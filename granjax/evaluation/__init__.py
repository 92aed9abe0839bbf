"""Multi-label metrics and seeded stratified splits."""
