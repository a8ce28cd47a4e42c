"""The C++ of `jt.code`, from its macros to a function that can be called."""
