set(needs elementwise embedding image reduce segments shape standard)
