"""Writers that render one result and compute nothing."""
