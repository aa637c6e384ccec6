"""A Model as graphs (`System`), and with numbers for its parameters (`Instance`)."""
