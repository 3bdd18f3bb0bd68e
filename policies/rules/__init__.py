"""The evaluator: what policies mean. It knows no Django and reads no clock."""
