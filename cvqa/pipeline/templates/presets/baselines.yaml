# Compare with all eighteen baselines
baselines:
  methods: [joint, naive, ewc, mas, er, der, derpp, gem, cvs, vqacl, dualprompt, inflora,
            ldam, gcl, er_ldam, er_gcl, clt, ranpac]
