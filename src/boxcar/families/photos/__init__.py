"""What real photos say about a reading of an export."""
