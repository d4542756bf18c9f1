"""The check on photos, which confirms, corrects or refuses a reading of an export."""
