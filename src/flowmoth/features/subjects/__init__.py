"""The tables that detections read: channels, scans, logins and so on, measured from rollups."""
