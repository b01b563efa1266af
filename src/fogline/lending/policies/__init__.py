"""The lending policies. Importing a module registers those that it defines."""
