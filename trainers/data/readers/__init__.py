"""From users' files to labelled images, one module for each job."""
