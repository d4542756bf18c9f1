"""`boxcar promote`: comparing a staged version with the live one."""
