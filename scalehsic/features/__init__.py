"""From tables to factors: which rows count, what is known of them, and each variable's features."""
