# What must hold in the shop, whatever changes: ambit can --manifests DIR --expect access.yaml
- {from: shop/cart, to: "shop/db:5432", expect: allowed}
- {from: [shop/web, plaintext], to: shop/db, expect: denied}
