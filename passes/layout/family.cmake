set(needs conv image shape)
