"""Files that survive a kill, a full disk, and other processes and users."""
