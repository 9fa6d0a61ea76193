#!/bin/sh
# Writes the C source of generator/search/templates.h's table. Each file is named by its path under templates/.
set -eu
echo '#include "search/templates.h"'
echo 'const bsm_template bsm_templates[] = {'
for file; do
    printf '{"%s",\n' "${file##*templates/}"
    sed -e 's/[\\"?]/\\&/g' -e 's/.*/"&\\n"/' "$file"
    echo '},'
done
echo '{0, 0}};'
echo "_Static_assert($# <= BSM_TEMPLATES_MAX, \"raise BSM_TEMPLATES_MAX\");"
