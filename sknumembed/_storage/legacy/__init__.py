"""What only the files of earlier releases need. A new fit never comes here."""
