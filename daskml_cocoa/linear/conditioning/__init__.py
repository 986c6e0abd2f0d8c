"""What rounding does to a fit on nearly collinear columns, and how it is undone."""
