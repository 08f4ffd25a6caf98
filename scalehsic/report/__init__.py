"""What people read: sentences, figures and self-contained HTML pages."""
