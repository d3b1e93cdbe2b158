"""`fit`, stopping, validation, committees and preprocessing."""
