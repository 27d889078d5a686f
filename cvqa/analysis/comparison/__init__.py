"""Our model beside the baselines, and on rare answers: tables in, no backbone."""
