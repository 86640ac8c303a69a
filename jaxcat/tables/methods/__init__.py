"""The methods of `jc.Table`, by subject. They read the arguments, and leave the arithmetic to others."""
