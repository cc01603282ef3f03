"""`detect` on a cluster: workers roll up spans of an archive, and judge parts of the rollups."""
