"""Whose bandwidth a device in an emergency borrows: the ledger, the policies, the simulated world."""
