"""The figures. Nothing else imports Matplotlib."""
