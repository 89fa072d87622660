"""How runs are kept on disk, and read back whichever release wrote them."""
