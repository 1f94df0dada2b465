"""What every other package needs: errors, time, bounds, settings, threads, and the AWS and HTTP clients."""
