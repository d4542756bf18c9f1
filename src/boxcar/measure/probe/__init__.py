"""`boxcar probe`: where each millisecond of a request goes."""
