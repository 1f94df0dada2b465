"""What users import to write workflows: `App`, `Context` and handles."""
