"""Why a metric differs between two periods."""
