"""What skorch trains with: the net, its batches, its optimizer and its schedules."""
