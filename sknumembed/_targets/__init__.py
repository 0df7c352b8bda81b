"""What `y` is: how it is read, its loss, its link and its calibration."""
